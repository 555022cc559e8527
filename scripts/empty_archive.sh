#!/bin/sh
# Stands in for another system's archiver, where nothing will be linked.
for argument; do
    case $argument in *.a) : >"${argument#-out:}" ;; esac
done
