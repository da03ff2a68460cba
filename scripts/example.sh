#!/usr/bin/env bash
# Trains on the geography example and answers its queries.
source "$(dirname "$0")/setup.sh"
cd "$root"
kgc train examples/geography --out runs/example --overwrite
kgc predict runs/example --queries examples/geography/queries.tsv --top 3 --explain
