# One image for the operator and its probes. Every dependency has wheels for amd64 and arm64:
#   docker buildx build --platform linux/amd64,linux/arm64 -t trainready:0.1.0 .
# The base needs glibc, because the NVIDIA runtime mounts the host's NVML into the probes.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv --without-pip /opt/trainready
WORKDIR /src
COPY requirements.lock ./
RUN python3 -m pip --python /opt/trainready/bin/python install --no-deps -r requirements.lock

FROM dependencies AS project
COPY . .
RUN python3 -m pip wheel --no-deps --wheel-dir /wheels . \
    && python3 -m pip --python /opt/trainready/bin/python install --no-deps --root /project /wheels/*.whl \
    && cp -a /project/opt/trainready /opt/ \
    && /opt/trainready/bin/trainready --help >/dev/null

FROM ${BASE_IMAGE}
# The host probe asks InfiniBand switches for their names through this library.
RUN apt-get update && apt-get install -y --no-install-recommends libibmad5 && rm -rf /var/lib/apt/lists/*
LABEL org.opencontainers.image.title="trainready" \
      org.opencontainers.image.description="Proves that a Kubernetes GPU cluster is fit to train"
# A pod template may set its own PATH, so the commands are linked into a standard directory.
RUN ln -s /opt/trainready/bin/trainready /opt/trainready/bin/trainready-watcher /usr/local/bin/ \
    && echo 'trainready:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd
COPY --from=dependencies /opt/trainready /opt/trainready
# The project has the last layer to itself, so after an upgrade every node pulls only that.
COPY --from=project /project/opt/trainready /opt/trainready
ENV PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
ENTRYPOINT ["trainready"]
CMD ["operator"]
