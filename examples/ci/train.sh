#!/usr/bin/env bash
# Trains a sampler and stops with status 3 if it misses a gate. Running it again repeats no finished work.
#   train.sh IMAGES [options for encode and fit]
set -euo pipefail
images=$1
shift

latentgen encode "$images" "$@"
latentgen fit "$@"
# Set the gates a little looser than the scores of a run whose images you accept.
latentgen eval --max-fd "${MAX_FD:-2000}" --min-recall "${MIN_RECALL:-0}" --max-copy-rate 0.03 --json >scores.json
latentgen export --overwrite -o sampler.safetensors
