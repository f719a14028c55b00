# shellcheck shell=bash
# What the parts of the benchmark share. Source it from the project's root.
#
# A part prints samples, one JSON object a line: suite, work, block, depth, subject, rate (a
# second), and where known p99_us and the CPU time for each operation, as server_cpu_us and so on.

# label SUITE SUBJECT: adds those fields to the samples that pass through.
label() { jq -c --arg suite "$1" --arg subject "$2" '{$suite, $subject} + .'; }

# in_turns ROUNDS COMMAND SUBJECT...: runs COMMAND SUBJECT for each, in an order that is reversed
# every round.
in_turns() {
  local round turn subjects=("${@:3}")
  for ((round = 0; round < $1; round++)); do
    echo "$2: round $((round + 1)) of $1" >&2
    for turn in "${!subjects[@]}"; do "$2" "${subjects[round % 2 ? -1 - turn : turn]}"; done
  done
}

# cpu_snapshot PID...: prints a command that shows the CPU time of the machine and of processes.
cpu_snapshot() {
  local pid
  printf 'cat /proc/stat'
  for pid in "$@"; do printf ' /proc/%s/stat' "$pid"; done
}

# run_fio JOB_FILE PATH SECONDS [FIO_OPTION...]: prints a sample for each job. $server_pids names
# the threads or the process of a server on this machine.
run_fio() (
  local jobs snapshot='' program=$PWD/bench/fio.jq
  jobs=$(realpath "$1")
  # shellcheck disable=SC2086  # A list of numbers.
  snapshot=$(cpu_snapshot ${server_pids:-})
  folder=$(mktemp -d)
  trap 'rm -r "$folder"' EXIT
  cd "$folder" || exit
  # fio takes a colon for a separator of file names, and keeps the snapshots in files of its own.
  TARGET=${2//:/\\:} RUNTIME=$(awk "BEGIN { printf \"%dms\", $3 * 1000 }") SNAPSHOT=$snapshot \
    fio --output-format=json --output=report "${@:4}" "$jobs" > /dev/null
  grep -H -E '^(cpu |[0-9])' ./*run.txt > snapshots
  sed -n '/^{/,$p' report | jq -c --rawfile snapshots snapshots -f "$program"
)

# run_dd if|of PATH MIB: prints a sample for one pass of direct I/O over the start of a file or disk.
run_dd() {
  local work=read operands=("if=$2" iflag=direct of=/dev/null)
  [[ $1 == if ]] || work=write operands=(if=/dev/zero "of=$2" oflag=direct "conv=notrunc,nocreat,fsync")
  LC_ALL=C dd bs=1M count="$3" "${operands[@]}" 2>&1 | jq -c -R --arg work "dd $work" '
    if startswith("dd:") then error else capture("^(?<bytes>\\d+) .* copied, (?<time>\\S+) s") end
    | {$work, block: 1048576, depth: 1, rate: ((.bytes | tonumber) / 1048576 / (.time | tonumber))}'
}
