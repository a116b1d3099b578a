#!/bin/bash
# Installs ONNX's Python packages on first use, and runs one suite of cases.
#
#   conformance.sh RUN_CASES EXPORT_MODELS nodes|models [FLAG...] [MODEL.onnx...]
set -euo pipefail
source tools/cache.sh

run_cases=$(realpath "$1")
export_models=$(realpath "$2")
suite=$3
cd "${BUILD_WORKING_DIRECTORY:-.}"
flags=()
models=()
for argument in "${@:4}"; do
  if [[ $argument == -* ]]; then flags+=("$argument"); else models+=("$argument"); fi
done

if [[ $suite == nodes ]]; then
  env=$cache/onnx-1.22
  install_once "$env" conda_install "$env" python=3.11 onnx=1.22.0
  exec "$run_cases" --at_least=1250 "${flags[@]}" \
    "$env/lib/python3.11/site-packages/onnx/backend/test/data/node"
fi

env=$cache/onnxruntime-1.26
install_once "$env" conda_install "$env" python=3.11 onnx=1.22.0 onnxruntime=1.26 \
  huggingface_hub safetensors sympy
cases=$(mktemp -d)
trap 'rm -rf "$cases"' EXIT
"$env/bin/python" "$export_models" "$cases" "${models[@]}"
"$run_cases" --seconds=900 --param='batch_size=<=4,sequence_length=<=128' "${flags[@]}" "$cases"
