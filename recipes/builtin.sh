#!/usr/bin/env bash
# The built-in model, from a folder that `typevec prepare` wrote. It is a job for a GPU.
#
#   recipes/builtin.sh WIKI WORK [options for both runs of `typevec train`]
#
# Then run `typevec fit` for WORK/model, on labelled text that it was not trained on.
set -euo pipefail
wiki=$1 work=$2
shift 2
entities=$wiki/entities.jsonl.gz

# Many pages lack some of their categories. A teacher that has read the rest fills them in.
[ -d "$work/teacher" ] || typevec train "$entities" -o "$work/teacher" \
    --encoder "${TEACHER:-google-bert/bert-base-uncased}" --max-types 12000 --min-count 3 \
    --epochs 12 --batch-size 256 --learning-rate 1e-4 "$@"

# The student reads descriptions and links. Roughened mentions and namesakes make it use the context.
[ -d "$work/student" ] || typevec train "$entities" "$wiki/passages.jsonl.gz" -o "$work/student" \
    --entities "$entities" --teacher "$work/teacher" --max-types 0 \
    --encoder sentence-transformers/all-MiniLM-L6-v2 --augment 0.3 --rival-weight 5 \
    --epochs 10 --batch-size 1024 --learning-rate 4e-4 --head-learning-rate 2e-3 "$@"

typevec export "$work/student" -o "$work/model" --int8-weights
