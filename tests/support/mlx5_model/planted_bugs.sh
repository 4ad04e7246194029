# shellcheck shell=bash
# Builds the mlx5 tests over a copy of the sources with bugs in it, which PLANTED switches on.

mutant=$SCRATCH/mutant

# plant NAME FILE RIGHT WRONG: replaces an expression.
plant() {
    local text
    text=$(<"$mutant/transports/$2")
    [[ $text == *"$3"* ]] || die "transports/$2 no longer has: $3"
    printf '%s\n' "${text/"$3"/"(planted(\"$1\") ? ($4) : ($3))"}" >"$mutant/transports/$2"
}

build_mutant() {
    mkdir "$mutant"
    cp -r transports "$mutant"
    chmod -R u+w "$mutant"
    plant units mlx5/send_ring.hpp '(bytes + unit_bytes - 1) / unit_bytes' 'bytes / unit_bytes'
    plant wrap mlx5/send_ring.hpp 'std::min(room, payload.size())' 'std::min(room, payload.size()) & ~1UL'
    plant owner mlx5/completion_ring.hpp 'lap_ ^= 1' 'lap_ ^= 0'
    plant credits ib/credits.hpp '--quiet_' 'quiet_'
    plant initiator mlx5/dc_path.hpp 'completed == ring.last()' '!ring.last_is_signalled() || completed == ring.last()'
    {
        echo '#include <cstdlib>'
        echo '#include <string_view>'
        echo 'inline bool planted(std::string_view bug) { return bug == std::getenv("PLANTED"); }'
        printf '#include "%s"\n' transports/mlx5/*.cpp tests/unit/transports/mlx5/rings_test.cpp
    } >"$mutant/all.cpp"
    # The archive's own mlx5 objects stay out, since nothing is left for them to define.
    c++ -std=c++23 -w -pthread -I"$mutant" -I. "$mutant/all.cpp" -o "$mutant/tests" \
        "$BUILD"/tests/unit/transports/*-conformance_test.o "$BUILD"/tests/unit/transports/mlx5/*-transports_test.o \
        "$BUILD"/tests/support/godwit_unit_tests-*.o "$BUILD/.libs/libgodwit.a" \
        -lgtest_main -lgtest -lhwloc -libverbs -lmlx5
}

# run_mutant BUG GTEST_FILTER
run_mutant() { PLANTED=$1 contrib/on-mlx5-model --awkward "$mutant/tests" --gtest_filter="$2" --gtest_fail_fast; }

# caught BUG GTEST_FILTER SYMPTOM: the tests pass without the bug, and fail in that way with it.
caught() {
    run_mutant none "$2"
    if run_mutant "$1" "$2" >"$mutant/output" 2>&1; then die "the bug went unnoticed"; fi
    cat "$mutant/output"
    grep -qE "$3" "$mutant/output"
}
