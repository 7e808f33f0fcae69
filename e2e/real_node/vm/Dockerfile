# What the VM needs beside the product. `debian` is made by mmdebstrap, and `kubernetes` is conda-forge's.

FROM debian AS pause
ENTRYPOINT ["sleep", "infinity"]

FROM debian AS tools
RUN apt-get update -qq \
    && apt-get install -qq -y openssh-server openssh-client openmpi-bin perftest ibverbs-providers \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*

# An nccl-tests image without CUDA. sshd keeps Debian's settings, so the test pods may assume nothing of them.
FROM tools AS tests
# The client's default key exchange takes longer than its time limit under emulation.
RUN echo 'KexAlgorithms ecdh-sha2-nistp256' >/etc/ssh/ssh_config.d/emulated.conf
COPY stand_ins/all_reduce_perf /opt/nccl-tests/build/

FROM debian AS nvml
RUN apt-get update -qq && apt-get install -qq -y tcc libc6-dev
COPY stand_ins/nvml.c /
RUN tcc -Wall -Werror -shared -o /libnvidia-ml.so.1 /nvml.c

FROM debian AS guest
RUN apt-get update -qq \
    && apt-get install -qq -y busybox-static containerd containernetworking-plugins dropbear-bin iproute2 \
        iptables kmod mount nftables procps python3-grpcio runc
# Unpacked and not installed, since its scripts would look for this machine's disks.
RUN cd /run && apt-get download -qq $(apt-cache depends linux-image-amd64 | sed -n 's/ *Depends: //p') \
    && dpkg -x linux-image-*.deb kernel && cp kernel/boot/vmlinuz-* /boot/vmlinuz \
    && rm -r kernel/lib/modules/*/kernel/sound kernel/lib/modules/*/kernel/drivers/gpu \
    && cp -a kernel/lib/modules /usr/lib/ && depmod $(ls /usr/lib/modules)
COPY guest/initrd.sh /
RUN sh /initrd.sh /boot/initrd && mkdir /share
COPY --from=kubernetes /kubelet /usr/local/bin/
COPY --from=nvml /libnvidia-ml.so.1 /opt/nvidia/
