#!/usr/bin/env bash
# Channels, the device API, and MPI, NIXL, UCXX, NVSHMEM and Kokkos programs, with two processes on one real GPU, through `ferrywire run`.
# Needs Open MPI with pml ucx, nvcc, mpi4py, CuPy, PyTorch, and the pip packages of NIXL, UCXX and NVSHMEM.
# The device step needs UCX's headers in UCX_INCLUDE, and the kokkos step a Kokkos for CUDA installed in KOKKOS.
# Programs are compiled into the folder PROGRAMS, if that is set, and one that is there already is used as it is.
# A step that fails or hangs does not stop the others, and all of them together get 150 s.
set -u

all=(ring cupy torch torch_expandable torch_async nixl nixl_expandable nixl_offload ucxx nvshmem device kokkos replay kill)
if [[ ! -x ${1:-}/bin/ferrywire ]]; then
    echo "usage: $0 DIST [STEP...], where DIST has bin/ferrywire and the steps are: ${all[*]}" >&2
    exit 2
fi
dist=$(realpath "$1")
ferrywire=$dist/bin/ferrywire
shift
steps=("${@:-${all[@]}}")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
programs=${PROGRAMS:-$work}
trap 'rm -rf "$work"' EXIT
mpi=(mpirun -n 2 --oversubscribe --bind-to none)
mpi4py=("${mpi[@]}" python3 -m mpi4py)
failed=0

export UCX_NET_DEVICES=lo OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_prte_if_include=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1

# job NAME PATH MEMORY COMMAND...: passes if the command does, and the reports show that kind of memory sent on that path.
# With `-` for both, the command proves its path itself.
job() {
    local name=$1 path=$2 memory=$3 began=$SECONDS limit=$((150 - SECONDS)) status verdict=PASS expected=
    shift 3
    if ((limit < 2)); then
        echo "FAIL $name: no time is left; run this step alone"
        failed=1
        return
    fi
    FERRYWIRE_REPORT=$work/$name timeout -k 2 $((limit < 50 ? limit : 50)) \
        "$ferrywire" run -- "$@" >"$work/log" 2>&1 </dev/null
    status=$?
    "$ferrywire" report "$work/$name" >"$work/paths" 2>&1
    if [[ $path != - ]]; then
        expected=", $memory memory expected by $path"
        grep -Eq "^($path) +($memory) +[0-9]+ +[0-9]+ +[1-9]" "$work/paths" || verdict=FAIL failed=1
    fi
    ((status == 0)) || verdict=FAIL failed=1
    echo "$verdict $name: exit status $status after $((SECONDS - began)) s$expected"
    { tail -n 25 "$work/log" | cut -c 1-200; cat "$work/paths"; } | sed 's/^/    /'
}

# build NAME FLAG...: compiles NAME.cu, once.
build() {
    local nvcc
    nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
    [[ -x $programs/$1.out ]] || timeout 40 "$nvcc" -arch=native "$here/$1.cu" "${@:2}" -o "$programs/$1.out" && return
    echo "FAIL $1: it does not compile"
    failed=1
    return 1
}

build_with_mpi() {
    local flags=() folder
    for folder in $(mpicc --showme:incdirs); do flags+=("-I$folder"); done
    for folder in $(mpicc --showme:libdirs); do flags+=("-L$folder"); done
    build "$@" -DOMPI_SKIP_MPICXX "${flags[@]}" -lmpi
}

# has VARIABLE PROGRAM: whether the program is there, or the variable says where to find what it is built with.
has() {
    [[ -n ${!1:-} || -x $programs/$2.out ]] && return
    echo "SKIP $2: $1 is not set"
    return 1
}

for step in "${steps[@]}"; do
    case $step in
    ring) build_with_mpi ring_allreduce && job ring gpu_ipc device "${mpi[@]}" "$programs/ring_allreduce.out" ;;
    cupy | torch) job "$step" gpu_ipc device "${mpi4py[@]}" "$here/exchange.py" "$step" ;;
    torch_expandable) PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True job "$step" gpu_ipc virtual "${mpi4py[@]}" "$here/exchange.py" torch ;;
    torch_async) PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync job "$step" gpu_bounce pool "${mpi4py[@]}" "$here/exchange.py" torch ;;
    nixl) job "$step" gpu_ipc device python3 "$here/kv_cache.py" ;;
    nixl_expandable) PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True job "$step" gpu_ipc virtual python3 "$here/kv_cache.py" ;;
    nixl_offload) job "$step" gpu_bounce device python3 "$here/kv_cache.py" offload ;;
    ucxx) job "$step" gpu_ipc device python3 "$here/ucxx_cupy.py" ;;
    # MPI only starts NVSHMEM here, and stays off UCP so that the reports hold NVSHMEM's traffic alone.
    nvshmem) OMPI_MCA_pml=ob1 OMPI_MCA_osc=sm job "$step" '[a-z_]+' 'device|virtual' "${mpi4py[@]}" "$here/nvshmem_ucx.py" ;;
    device)
        has UCX_INCLUDE device_api && build device_api "-I${UCX_INCLUDE:-}" "-L$dist/lib" -lucp &&
            job "$step" - - "$programs/device_api.out"
        ;;
    kokkos)
        has KOKKOS kokkos_halo &&
            build_with_mpi kokkos_halo -std=c++20 --extended-lambda "-I${KOKKOS:-}/include" "-L${KOKKOS:-}/lib" -lkokkoscore -lcuda &&
            job "$step" gpu_bounce pool "${mpi[@]}" "$programs/kokkos_halo.out"
        ;;
    replay | kill) build channels "-I$dist/include" "-L$dist/lib" -lucp && job "$step" - - "$programs/channels.out" "$step" ;;
    *) echo "FAIL $step: the steps are ${all[*]}" && failed=1 ;;
    esac
done
exit $failed
