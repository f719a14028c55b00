# shellcheck shell=bash
# What power-loss writes, and how to tell that it is there. A record has a protocol (3, 4.2 or
# nvme), a kind and a number. Set $payload to a file of 1 MiB of random bytes.
# shellcheck disable=SC2034,SC2154  # The scripts that source this share its variables.

readonly protocols=(3 4.2 nvme) most_rounds=100

# kinds_of PROTOCOL: sets $kinds.
kinds_of() {
  kinds=(stable commit create rename)
  [[ $1 != nvme ]] || kinds=(fua flush)
}

# locate KIND NUMBER: sets its $size, where it comes $from in the payload, and its $offset on an NVMe
# disk. Under --direct an even record bypasses the server's page cache, and an odd one cannot.
locate() {
  size=$((32768 + $2 % 2 * 512)) from=$(($2 * 1001)) offset=$(($2 * 81920))
  [[ $1 != commit ]] || size=$((size + 65536))
  [[ $1 != flush ]] || offset=$((offset + 40960))
}

# write_record PROTOCOL KIND NUMBER PLACE: returns once the server has called it stable. PLACE is a
# mount point with a wsize of 64 KiB, or an NVMe disk.
write_record() {
  local name=$4/$1-$2-$3 copy
  locate "$2" "$3"
  copy=(dd "if=$payload" "bs=$size" count=1 "skip=$from" iflag=skip_bytes status=none)
  case $2 in
    stable) "${copy[@]}" "of=$name" oflag=direct ;;
    commit) "${copy[@]}" "of=$name" conv=fsync ;;
    create) : > "$name" ;;
    rename) : > "$name.old" && mv "$name.old" "$name" ;;
    flush) "${copy[@]}" "of=$4" "seek=$offset" oflag=direct,seek_bytes conv=fsync ;;
    fua)
      "${copy[@]}" "of=/run/${4##*/}"
      nvme write "$4" --force-unit-access --start-block $((offset / 512)) --data "/run/${4##*/}" \
        --block-count $((size / 512 - 1)) --data-size $size &> /dev/null
      ;;
  esac
}

# has_record PROTOCOL KIND NUMBER PLACE
has_record() {
  local name=$4/$1-$2-$3
  locate "$2" "$3"
  case $2 in
    stable | commit) cmp -s -n $size "$payload" "$name" $from ;;
    create | rename) [[ -f $name && ! -e $name.old ]] ;;
    fua | flush) cmp -s -n $size "$payload" "$4" $from $offset ;;
  esac
}
