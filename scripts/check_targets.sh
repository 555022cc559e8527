#!/bin/sh
# Checks that the kernels compile for other systems, where rustup has their targets.
# With --install, it adds the targets first.
set -eu
cd "$(dirname "$0")/../kernels"

for target in aarch64-apple-darwin x86_64-pc-windows-msvc; do
    if [ "${1:-}" = --install ]; then
        rustup target add "$target"
    elif [ -d "$(rustc --print target-libdir --target "$target")" ]; then
        # A check links nothing, so the C tools that one dependency calls need do nothing.
        TARGET_CC=true TARGET_AR="$PWD/../scripts/empty_archive.sh" \
            RUSTFLAGS="-D warnings" PYO3_NO_PYTHON=1 cargo check --locked --quiet --target "$target"
        echo "The kernels compile for $target."
    else
        echo "Not checked for $target. To check it: rustup target add $target"
    fi
done
