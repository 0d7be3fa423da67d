#!/usr/bin/env bash
# NNODES, NODE_RANK, MASTER_ADDR and PORT spread the run over several machines.
set -euo pipefail
(( $# >= 2 )) || { echo "usage: $0 CONFIG PROCESSES [options of train.py]" >&2; exit 2; }
config=$1 processes=$2; shift 2
exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$processes" \
    --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    "$(dirname "$0")/train.py" "$config" --launcher pytorch "$@"
