# The MPIJob's launcher. It needs only a POSIX shell, ssh and Open MPI's mpirun.
#
# Arguments are further mpirun options. The environment holds the rest:
#   TRAINREADY_NODES         the job's nodes, in ring order
#   TRAINREADY_GPUS          GPUs per node
#   TRAINREADY_BIN_DIR       where all_reduce_perf is
#   TRAINREADY_SSH_PORT      the workers' sshd port
#   TRAINREADY_SSH_TRIES     how often a worker may fail to answer at first, 2 s apart (30)
#   TRAINREADY_STEP_TIMEOUT  seconds for one try of one step
#   TRAINREADY_FORWARD       names of variables for every rank
#   TRAINREADY_STEPS         one step a line: LABEL WHEN PROGRAM SIZES FLOOR LEAST MOST PLACES [NAME=VALUE...]
#
# WHEN is `each` (beside its neighbours, since they use other nodes), `always`, `failed` (after an `always`
# step failed; beside its neighbours too) or `slow` (after one ran to its end under its floor).
# A step is tried LEAST times, or MOST if a try fails or stays under FLOOR GB/s.
# PLACES is `all` or a comma list of NODE, or of NODE/GPU/PCI to use one GPU and one NIC.
#
# Each line of output starts with `[LABEL TRY]`. The script only measures: the operator judges the log.

set -uf
PATH=$PATH:/opt/hpcx/ompi/bin:/opt/amazon/openmpi/bin:/usr/local/mpi/bin
hostfile=${OMPI_MCA_orte_default_hostfile:-/etc/mpi/hostfile}
ssh_options="-p $TRAINREADY_SSH_PORT -o BatchMode=yes -o ConnectTimeout=10 -o StrictHostKeyChecking=no"
ssh_options="$ssh_options -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"
export OMPI_MCA_plm_rsh_args="$ssh_options" PRTE_MCA_plm_ssh_args="$ssh_options"
export OMPI_MCA_orte_keep_fqdn_hostnames=true PRTE_MCA_prte_keep_fqdn_hostnames=true
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# With hostNetwork a worker's name resolves to an address of ours, and its ranks would start in this pod.
export OMPI_MCA_if_base_do_not_resolve=1 PRTE_MCA_prte_do_not_resolve=1
# Open MPI orders ranks by the default hostfile when it has one, and the ring's order is ours to choose.
unset OMPI_MCA_orte_default_hostfile
newline='
'
SLOW=1 CRASHED=2

remote() {
    # shellcheck disable=SC2086
    ssh -n $ssh_options "$@"
}

# An image without sleep only retries faster.
pause() {
    sleep "$1" 2>/dev/null || :
}

give_up() {
    printf '[rig 0] problem %s\n' "$1"
    exit 1
}

# Ask each worker which node it landed on. Its DNS name can lag its readiness, so retry for a while.
workers=
meet_workers() {
    retries=${TRAINREADY_SSH_TRIES:-30}
    while read -r host _ || [ -n "$host" ]; do
        [ -n "$host" ] || continue
        until identity=$(remote "$host" cat /run/trainready/worker 2>&1); do
            retries=$((retries - 1))
            [ "$retries" -gt 0 ] || give_up "cannot reach $host by ssh: ${identity##*"$newline"}"
            pause 2
        done
        # A login script may print lines of its own.
        identity=$newline$identity
        identity=${identity##*"$newline"node=}
        identity=${identity%%"$newline"*}
        workers="$workers$newline${identity%% *} host=$host ${identity#* } "
        printf '[rig 0] worker %s\n' "$identity"
    done <"$hostfile"
}

# look_up NODE KEY sets $found to what that node's worker said for KEY: host, hostname or a PCI address.
look_up() {
    found=${workers#*"$newline$1 "}
    found=" ${found%%"$newline"*}"
    case $found in
    *" $2="*) found=${found#*" $2="} found=${found%% *} ;;
    *) found= ;;
    esac
}

# Print the lines worth keeping, so that the log stays far below the kubelet's rotation size.
# The status says how the try went; busbw is taken from the last row, which has the largest size.
relay() {
    busbw='' status=1
    while IFS= read -r line; do
        case $line in
        "trainready-exit "*)
            status=${line#* }
            continue
            ;;
        *"via NET/"* | *"NET/IB : "* | *"NET/Socket : "* | *"NET/OFI Selected"* | *"Using network"*) ;;
        *"NCCL version"* | *" coll channels"* | *"libibverbs"* | *"NCCL WARN"*) ;;
        " "*) ;; # Perhaps the start of a row, cut off by a line of NCCL's.
        "" | *:*:*"] NCCL INFO "*) continue ;;
        esac
        printf '[%s %s] %s\n' "$label" "$try" "$line"
        # shellcheck disable=SC2086
        set -- $line
        case $#:${3-} in
        1[123]:float | 8:[0-9]*.[0-9][0-9]) # A whole row, or the rest of one that was cut off.
            shift $(($# - 6))
            busbw=${1%%.*} in_place=${5%%.*}
            case $busbw$in_place in
            *[!0-9]*) busbw= ;;
            *) [ "$in_place" -le "$busbw" ] || busbw=$in_place ;;
            esac
            ;;
        esac
    done
    printf '[%s %s] exit %s\n' "$label" "$try" "$status"
    [ "$status" = 0 ] && [ -n "$busbw" ] || return $CRASHED
    [ "$busbw" -ge "$floor" ] || return $SLOW
}

# Arguments are the user's mpirun options. Open MPI lets the last -x of a name win, so the step's come last.
nccl_test() {
    exports=
    for name in $forwarded $settings; do exports="$exports -x $name"; done
    flags="-b ${sizes%-*} -e ${sizes#*-} -f 2 -g 1 -n 10 -w 3"
    binding='--bind-to none'
    case " $* " in *"-bind-to "*) binding= ;; esac
    # A -x holds for one context only, so later ones repeat the user's. Naming them by position keeps them words.
    repeated='' position=1
    for option; do
        position=$((position + 1))
        [ "$option" != -x ] || repeated="$repeated -x \"\${$position-}\""
    done
    hosts='' ranks=0 separator=
    for place in $places; do
        look_up "${place%%/*}" host
        host=$found
        case $place in
        */*)
            gpu=${place#*/}
            look_up "${place%%/*}" "${place##*/}"
            [ -z "$separator" ] || eval "set -- \"\$@\" : $repeated"
            # shellcheck disable=SC2086
            set -- "$@" -np 1 --host "$host" $exports -x "CUDA_VISIBLE_DEVICES=${gpu%/*}" \
                ${found:+-x "NCCL_IB_HCA==$found"} "$TRAINREADY_BIN_DIR/$program" $flags
            separator=:
            ;;
        *) hosts=$hosts${hosts:+,}$host:$TRAINREADY_GPUS ranks=$((ranks + TRAINREADY_GPUS)) ;;
        esac
    done
    # shellcheck disable=SC2086
    [ -z "$hosts" ] || set -- "$@" -np "$ranks" --host "$hosts" $exports "$TRAINREADY_BIN_DIR/$program" $flags
    # Steps that run side by side would race to create and remove one session directory.
    export OMPI_MCA_orte_local_tmpdir_base="${TMPDIR:-/tmp}/step-$step_number"
    # shellcheck disable=SC2086
    mpirun --timeout "$TRAINREADY_STEP_TIMEOUT" $binding "$@" </dev/null
}

# The first place serves, and the second writes to it. Both ends give up by themselves.
write_test() {
    look_up "${places%%/*}" host
    server=$found place=${places%% *}
    look_up "${place%%/*}" "${place##*/}"
    server_device=$found place=${places##* }
    look_up "${place%%/*}" host
    client=$found
    look_up "${place%%/*}" "${place##*/}"
    case ${server_device:-?}${found:-?} in *[!A-Za-z0-9_.-]*) return 1 ;; esac
    remote "$client" command -v ib_write_bw >/dev/null || return 127
    command="timeout 30 ib_write_bw -F --report_gbits -s $sizes -q 4 -D 3"
    case ${NCCL_IB_GID_INDEX:-?} in *[!0-9]*) ;; *) command="$command -x $NCCL_IB_GID_INDEX" ;; esac
    remote "$server" "$command -d $server_device" >/dev/null 2>&1 &
    for _ in 1 2 3 4 5; do
        pause 1
        output=$(remote "$client" "$command -d $found $server" 2>&1)
        outcome=$?
        case $output in *"Couldn't connect"*) ;; *) break ;; esac
    done
    printf '%s\n' "$output"
    wait
    return "$outcome"
}

# The status is the worst of its tries. Hangs are dear, so two crashes end a step.
run_step() {
    try=0 worst=0 crashes=0 wanted=$least
    printf '[rig 0] floor %s %s\n' "$label" "$floor"
    while [ "$try" -lt "$wanted" ] && [ "$crashes" -lt 2 ]; do
        try=$((try + 1))
        {
            if [ "$program" = ib_write_bw ]; then write_test; else nccl_test "$@"; fi 2>&1
            printf '\ntrainready-exit %s\n' $?
        } | relay
        outcome=$?
        [ "$outcome" = 0 ] || wanted=$most
        [ "$outcome" != $CRASHED ] || crashes=$((crashes + 1))
        [ "$outcome" -le "$worst" ] || worst=$outcome
    done
    return "$worst"
}

command -v mpirun >/dev/null || give_up "the image has no mpirun on its PATH"
command -v ssh >/dev/null || give_up "the image has no ssh on its PATH"
meet_workers
for node in $TRAINREADY_NODES; do
    case $workers in *"$newline$node "*) ;; *) give_up "no worker runs on $node" ;; esac
done

# Ranks start over ssh, without their container's environment. Variables from envFrom have no known names.
forwarded="PATH${LD_LIBRARY_PATH:+ LD_LIBRARY_PATH} $TRAINREADY_FORWARD"
for word in $(export -p); do
    name=${word%%=*}
    case $name in
    *[!A-Za-z0-9_]* | NCCL_DEBUG*) ;;
    NCCL_* | FI_* | UCX_*)
        case " $forwarded " in *" $name "*) ;; *) eval "[ -z \"\${$name+set}\" ]" || forwarded="$forwarded $name" ;; esac
        ;;
    esac
done

ring=0 step_number=0 previous=
while read -r label when program sizes floor least most places settings; do
    [ "$when" = "$previous" ] || wait
    previous=$when step_number=$((step_number + 1))
    if [ "$places" = all ]; then
        places=$TRAINREADY_NODES
    else
        while case $places in *,*) ;; *) false ;; esac do places="${places%%,*} ${places#*,}"; done
    fi
    case $when in
    each) run_step "$@" </dev/null & ;;
    always)
        run_step "$@" </dev/null
        outcome=$?
        [ "$outcome" -le "$ring" ] || ring=$outcome
        ;;
    failed) [ "$ring" = 0 ] || { run_step "$@" </dev/null & } ;;
    slow) [ "$ring" != $SLOW ] || run_step "$@" </dev/null ;;
    esac
done <<END
$TRAINREADY_STEPS
END
wait
echo '[rig 0] finished'
