#!/usr/bin/env bash
# Compares training and ranking throughput with PyTorch-BigGraph and PyKEEN: benchmark.sh DATA
source "$(dirname "$0")/setup.sh"
exec python "$root/benchmarks/speed.py" "$@"
