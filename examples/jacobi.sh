#!/usr/bin/env bash
# Builds jacobi.cu, and runs it on this machine on UCX and on Ferrywire. Needs nvcc, and Open MPI with pml ucx.
# Ranks that share a GPU take turns on it unless MPS runs.
set -euo pipefail

if [[ ! -x ${1:-}/bin/ferrywire || ! -e ${2:-}/libucp.so.0 ]]; then
    echo "usage: $0 DIST UCX [RANKS [ITERATIONS [SIZE...]]], where DIST has bin/ferrywire and UCX has libucp.so.0" >&2
    exit 2
fi
dist=$(realpath "$1") ucx=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

flags=("-I$dist/include" "-L$dist/lib")
for folder in $(mpicc --showme:incdirs); do flags+=("-I$folder"); done
for folder in $(mpicc --showme:libdirs); do flags+=("-L$folder"); done
nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
"$nvcc" -O2 -arch=native -DOMPI_SKIP_MPICXX "${flags[@]}" "$(dirname "$0")/jacobi.cu" -lmpi -lucp -o "$work/jacobi"

export UCX_NET_DEVICES=lo OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_prte_if_include=lo
export OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any OMPI_MCA_btl=^uct
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
job=(mpirun --timeout "${JACOBI_DEADLINE:-120}" -n "${3:-2}" --oversubscribe --bind-to none "$work/jacobi" "${@:4}")
status=0
echo "On UCX:"
LD_LIBRARY_PATH=$ucx:${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/cuda/lib64 "${job[@]}" </dev/null | tee "$work/ucx" || status=1
echo "On Ferrywire:"
"$dist/bin/ferrywire" run -- "${job[@]}" </dev/null | tee "$work/ferrywire" || status=1

awk '
    NF != 5 || $1 !~ /^[0-9]+$/ { next }
    !($1 in checksum) { checksum[$1] = $5; sizes[++count] = $1 }
    ("" $5) != checksum[$1] { print "the results differ at size " $1; differ = 1 }
    { way = $2 == "channels" ? $2 : library; if (!time[$1, way] || $3 < time[$1, way]) time[$1, way] = $3 }
    END {
        print "\nMicroseconds an iteration, with MPI in the faster of its two ways:"
        printf "%6s %11s %17s %9s %14s\n", "size", "MPI on UCX", "MPI on Ferrywire", "channels", "UCX/channels"
        for (i = 1; i <= count; i++) {
            size = sizes[i]; ucx = time[size, "ucx"]; channels = time[size, "channels"]
            printf "%6d %11.2f %17.2f %9.2f %14.2f\n", size, ucx, time[size, "ferrywire"], channels, channels ? ucx / channels : 0
        }
        exit differ
    }' library=ucx "$work/ucx" library=ferrywire "$work/ferrywire" || status=1
exit $status
