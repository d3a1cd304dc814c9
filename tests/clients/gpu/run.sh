#!/usr/bin/env bash
# MPI, NIXL, UCXX and NVSHMEM programs with two processes on one real GPU, through `ferrywire run`.
# Needs Open MPI with pml ucx, nvcc, mpi4py, CuPy, PyTorch, and the pip packages of NIXL, UCXX and NVSHMEM.
# A step that fails or hangs does not stop the others, and all of them together get 150 s.
set -u

all=(ring cupy torch torch_expandable torch_async nixl nixl_expandable nixl_offload ucxx nvshmem)
if [[ ! -x ${1:-}/bin/ferrywire ]]; then
    echo "usage: $0 DIST [STEP...], where DIST has bin/ferrywire and the steps are: ${all[*]}" >&2
    exit 2
fi
ferrywire=$(realpath "$1/bin/ferrywire")
shift
steps=("${@:-${all[@]}}")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mpi=(mpirun -n 2 --oversubscribe --bind-to none)
mpi4py=("${mpi[@]}" python3 -m mpi4py)
failed=0

export UCX_NET_DEVICES=lo OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_prte_if_include=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1

# job NAME PATH MEMORY COMMAND...: passes if the command does, and the reports show that kind of memory sent on that path.
job() {
    local name=$1 path=$2 memory=$3 began=$SECONDS limit=$((150 - SECONDS)) status verdict=PASS
    shift 3
    if ((limit < 2)); then
        echo "FAIL $name: no time is left; run this step alone"
        failed=1
        return
    fi
    FERRYWIRE_REPORT=$work/$name timeout -k 2 $((limit < 25 ? limit : 25)) \
        "$ferrywire" run -- "$@" >"$work/log" 2>&1 </dev/null
    status=$?
    "$ferrywire" report "$work/$name" >"$work/paths" 2>&1
    if ((status != 0)) || ! grep -Eq "^($path) +($memory) +[0-9]+ +[0-9]+ +[1-9]" "$work/paths"; then
        verdict=FAIL failed=1
    fi
    echo "$verdict $name: exit status $status after $((SECONDS - began)) s, $memory memory expected by $path"
    { tail -n 25 "$work/log" | cut -c 1-200; cat "$work/paths"; } | sed 's/^/    /'
}

ring() {
    local flags=() folder nvcc
    for folder in $(mpicc --showme:incdirs); do flags+=("-I$folder"); done
    for folder in $(mpicc --showme:libdirs); do flags+=("-L$folder"); done
    nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
    if timeout 25 "$nvcc" -arch=native -DOMPI_SKIP_MPICXX "${flags[@]}" "$here/ring_allreduce.cu" -lmpi -o "$work/program"; then
        job ring gpu_ipc device "${mpi[@]}" "$work/program"
    else
        echo "FAIL ring: it does not compile"
        failed=1
    fi
}

for step in "${steps[@]}"; do
    case $step in
    ring) ring ;;
    cupy | torch) job "$step" gpu_ipc device "${mpi4py[@]}" "$here/exchange.py" "$step" ;;
    torch_expandable) PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True job "$step" gpu_ipc virtual "${mpi4py[@]}" "$here/exchange.py" torch ;;
    torch_async) PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync job "$step" gpu_bounce pool "${mpi4py[@]}" "$here/exchange.py" torch ;;
    nixl) job "$step" gpu_ipc device python3 "$here/kv_cache.py" ;;
    nixl_expandable) PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True job "$step" gpu_ipc virtual python3 "$here/kv_cache.py" ;;
    nixl_offload) job "$step" gpu_bounce device python3 "$here/kv_cache.py" offload ;;
    ucxx) job "$step" gpu_ipc device python3 "$here/ucxx_cupy.py" ;;
    # MPI only starts NVSHMEM here, and stays off UCP so that the reports hold NVSHMEM's traffic alone.
    nvshmem) OMPI_MCA_pml=ob1 OMPI_MCA_osc=sm job "$step" '[a-z_]+' 'device|virtual' "${mpi4py[@]}" "$here/nvshmem_ucx.py" ;;
    *) echo "FAIL $step: the steps are ${all[*]}" && failed=1 ;;
    esac
done
exit $failed
