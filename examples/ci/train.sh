#!/usr/bin/env bash
# Trains a sampler and stops with status 3 if it misses a gate. Running it again repeats no finished work.
#   train.sh IMAGES [options] [-- options for fit alone]
# Each option goes to whichever of encode and fit takes it. -w and the like also reach eval and export.
set -euo pipefail
encode=("$1") fit=() every=() targets=
shift
encode_help=$(latentgen encode --help) fit_help=$(latentgen fit --help)
takes() { grep -qE -- "^  (-., )?$2[ ,]" <<<"$1"; }

while (($#)) && [[ $1 != -- ]]; do
  case ${1%%=*} in
    -w | --workdir | --device | --precision | -q | --quiet | --debug) targets=every ;;
    --*)
      targets=
      if takes "$fit_help" "${1%%=*}"; then targets=fit; fi
      # encode refuses an option that neither knows, before any work is done.
      if [[ -z $targets ]] || takes "$encode_help" "${1%%=*}"; then targets+=" encode"; fi
      ;;
  esac
  if [[ $targets == every ]]; then every+=("$1"); fi
  if [[ $targets == fit* ]]; then fit+=("$1"); fi
  if [[ ${targets:-encode} == *encode ]]; then encode+=("$1"); fi
  shift
done
fit+=("${@:2}")

# Before version 4.4, bash takes an empty array for an unset one.
set +u
latentgen encode "${encode[@]}" "${every[@]}"
latentgen fit "${fit[@]}" "${every[@]}"
# Set the gates a little looser than the scores of a run whose images you accept.
latentgen eval --max-fd "${MAX_FD:-2000}" --min-recall "${MIN_RECALL:-0}" --max-copy-rate 0.03 --json "${every[@]}" >scores.json
latentgen export --overwrite -o sampler.safetensors "${every[@]}"
