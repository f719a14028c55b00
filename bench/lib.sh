# shellcheck shell=bash
# What the parts of the benchmark share. Source it from the project's root.
#
# A part prints a stream of JSON values: a label, what the tools said under it, the next label, and
# so on. samples.jq makes samples of those afterwards, since jq is slow to start in the guest.

# label SUITE SUBJECT
label() { echo "{\"suite\": \"$1\", \"subject\": \"$2\"}"; }

# in_turns ROUNDS COMMAND SUBJECT...: runs COMMAND SUBJECT for each, in an order that is reversed
# every round. $BENCH_ROUNDS overrides ROUNDS.
in_turns() {
  local round turn rounds=${BENCH_ROUNDS:-$1} subjects=("${@:3}")
  for ((round = 0; round < rounds; round++)); do
    echo "[$SECONDS s] $2: round $((round + 1)) of $rounds" >&2
    for turn in "${!subjects[@]}"; do "$2" "${subjects[round % 2 ? -1 - turn : turn]}"; done
  done
}

# milliseconds FACTOR: that many times $BENCH_SECONDS.
milliseconds() { awk -v a="$1" -v b="$BENCH_SECONDS" 'BEGIN { printf "%d\n", a * b * 1000 + 1 }'; }

# run_fio JOB_FILE PATH MILLISECONDS [FIO_OPTION...]: also reports the CPU time of this machine, and
# of the processes in $server_pids.
run_fio() (
  jobs=$PWD/bench/fio/$1 snapshot='cat /proc/stat'
  for pid in ${server_pids:-}; do snapshot+=" /proc/$pid/stat"; done
  folder=$(mktemp -d)
  trap 'rm -r "$folder"' EXIT
  cd "$folder" || exit
  # fio takes a colon for a separator of file names.
  TARGET=${2//:/\\:} RUNTIME=$3ms SNAPSHOT=$snapshot \
    fio --output-format=json --output=report "${@:4}" "$jobs" >&2 || { sed '/^{/,$d' report >&2; exit 1; }
  # In hundredths of a second: user, nice, system and interrupts; a process's user and system.
  awk '$1 == "cpu" { machine[FILENAME] = $2 + $3 + $4 + $7 + $8 }
    $1 ~ /^[0-9]+$/ { server[FILENAME] += $14 + $15; user[FILENAME] += $14 }
    END { for (file in machine) printf "{\"snapshot\": \"%s\", \"machine\": %d%s}\n", file,
      machine[file], file in server ? ", \"server\": " server[file] ", \"user\": " user[file] : "" }
  ' ./*run.txt
  sed -n '/^{/,$p' report
)

# run_dd read|write PATH MIB: one pass of direct I/O over the start of a file or disk.
run_dd() {
  local said operands=("if=$2" iflag=direct of=/dev/null)
  [[ $1 == read ]] || operands=(if=/dev/zero "of=$2" oflag=direct "conv=notrunc,nocreat,fsync")
  said=$(LC_ALL=C dd bs=1M count="$3" "${operands[@]}" 2>&1) || { echo "$said" >&2; return 1; }
  awk -v work="dd $1" '/ copied, / {
    printf "{\"work\": \"%s\", \"block\": 1048576, \"depth\": 1, \"rate\": %f}\n", work,
      $1 / 1048576 / $(NF - 3) }' <<< "$said"
}

# check_settings: fills in the defaults of the settings that every script takes.
check_settings() {
  export BENCH_SECONDS=${BENCH_SECONDS:-2}
  [[ $BENCH_SECONDS =~ ^([1-9][0-9]{0,2}(\.[0-9]+)?|0\.0?[1-9][0-9]*)$ ]] ||
    refuse "BENCH_SECONDS must be a number from 0.01 to 999, such as 2"
  [[ ${BENCH_ROUNDS:-1} =~ ^[1-9][0-9]{0,2}$ ]] || refuse "BENCH_ROUNDS must be from 1 to 999"
}

refuse() {
  echo "${0##*/}: $1" >&2
  exit 2
}
