# shellcheck shell=bash
# Single NFSv3 calls, for what Linux's client hides: handles, verifiers and exact statuses. XDR is
# written in hexadecimal. The server needs --insecure. Source it inside the guest, after lib.sh.

# opaque HEX
opaque() {
  local padding=000000
  printf '%08x%s%s' $((${#1} / 2)) "$1" "${padding:0:(8 - ${#1} % 8) % 8}"
}

hex() { od -An -v -tx1 | tr -d ' \n'; }

# rpc PROGRAM PROCEDURE ARGUMENTS: calls version 3 as root, and prints the results.
rpc() {
  local call server mark reply
  printf -v call '%08x' $SRANDOM 0 2 "$1" 3 "$2" 1 20 0 0 0 0 0 0 0
  printf -v call '%08x%s%s' $((0x80000000 + (${#call} + ${#3}) / 2)) "$call" "$3"
  exec {server}<> "/dev/tcp/$LAB_ADDR/2049"
  printf '%b' "${call//??/\\x&}" >&"$server"
  mark=$(head -c 4 <&"$server" | hex)
  reply=$(head -c $((0x$mark - 0x80000000)) <&"$server" | hex)
  exec {server}<&-
  assert_equal "${reply:8:40}" "$(printf '%08x' 1 0 0 0 0)"
  echo "${reply:48}"
}

# handle_in RESULTS: of MNT or LOOKUP, as an argument.
handle_in() {
  assert_equal "${1:0:8}" 00000000
  opaque "${1:16:0x${1:8:8} * 2}"
}

# handle_of NAME: of an entry in the export's root.
handle_of() {
  local root
  root=$(handle_in "$(rpc 100005 1 "$(opaque 2f)")")
  handle_in "$(rpc 100003 3 "$root$(opaque "$(printf %s "$1" | hex)")")"
}

# nfs_read HANDLE: prints the first 8 bytes.
nfs_read() {
  local results
  results=$(rpc 100003 6 "$1$(printf '%08x' 0 0 8)")
  assert_equal "${results:0:8}" 00000000
  echo "${results: -16}"
}

# The status, and the verifier if there is one.
outcome_in() { if ((0x${1:0:8} == 0)); then echo "0 ${1: -16}"; else echo $((0x${1:0:8})); fi; }

# nfs_write HANDLE STABILITY: 0 is unstable, 1 and 2 are stable.
nfs_write() { outcome_in "$(rpc 100003 7 "$1$(printf '%08x' 0 0 4 "$2" 4 $SRANDOM)")"; }

# nfs_commit HANDLE
nfs_commit() { outcome_in "$(rpc 100003 21 "$1$(printf '%08x' 0 0 0)")"; }
