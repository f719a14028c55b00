# shellcheck shell=bash
# Tests of ordinary programs on an NFSv4 mount. Each takes a mount point and the folder behind it.

# git_clones MOUNT_POINT FOLDER
git_clones() {
  if [ ! -d /run/origin ]; then
    git init -q -b main /run/origin
    cp -r core/*.h /run/origin
    git -C /run/origin add .
    git -C /run/origin -c user.name=Test -c user.email=test@example.org commit -q -m First
  fi
  git clone -q --template= --no-local /run/origin "$1/clone"
  git -C "$1/clone" fsck --strict
  assert_equal "$(git -C "$1/clone" status --porcelain)" ''
  diff -r --exclude=.git /run/origin "$2/clone"
  rm -rf "$1/clone"
}

# Each writer has a mount and a cache of its own, so only the server's locks keep them apart.
# sqlite_counts MOUNT_POINT OTHER_MOUNT_POINT FOLDER
sqlite_counts() {
  local rounds=10 side writer writers=()
  sqlite3 "$1/db" 'CREATE TABLE counter (n); INSERT INTO counter VALUES (0)'
  for side in "$1" "$2"; do
    seq -f 'UPDATE counter SET n = n + 1; -- %.0f' $rounds |
      sqlite3 -bail -cmd '.timeout 600000' "$side/db" &
    writers+=($!)
  done
  for writer in "${writers[@]}"; do wait "$writer"; done
  assert_equal "$(sqlite3 "$3/db" 'SELECT n FROM counter; PRAGMA integrity_check')" \
    $((2 * rounds))$'\nok'
  rm "$1/db"
}

# builds_and_runs MOUNT_POINT FOLDER
builds_and_runs() {
  mkdir -p /run/project
  echo 'int main(void) { return 0; }' > /run/project/main.c
  rsync -a /run/project "$1"
  assert_equal "$(rsync -aci /run/project "$2")" ''
  gcc -o "$1/project/main" "$1/project/main.c"
  "$1/project/main"
  rm -r "$1/project"
}

# calls_of MOUNT_POINT OPERATION: how many the client has made.
calls_of() {
  awk -v at="$1" -v name="$2:" '$1 == "device" { ours = $5 == at } ours && $1 == name { print $2 }' \
    /proc/self/mountstats
}

kib_used() { du -k "$1" | cut -f 1; }

# sparse_copies MOUNT_POINT FOLDER VERSION
sparse_copies() {
  local operation
  random_file /run/island 70000
  dd if=/run/island of="$1/sparse" status=none
  dd if=/run/island of="$1/sparse" bs=1M seek=3 status=none
  truncate -s 5M "$1/sparse"
  cp --sparse=always "$1/sparse" "$1/copy"
  drop_caches
  cmp "$1/copy" "$2/sparse"
  # Without SEEK, cp finds holes only in whole blocks, which on NFS are of 1 MiB.
  (($(kib_used "$2/copy") < 3072)) || fail "the copy has lost its holes"
  if [[ $3 == 4.2 ]]; then
    # Unlike cp, cat asks for a server-side copy even of a sparse file.
    cat "$1/sparse" > "$1/offloaded"
    cmp "$2/offloaded" "$2/sparse"
    (($(kib_used "$2/offloaded") < 1024)) || fail "the server-side copy has lost its holes"
    fallocate --punch-hole -o 0 -l 1M "$1/copy"
    cmp -n 1M "$1/copy" /dev/zero
    fallocate -l 2M "$1/reserved"
    (($(kib_used "$2/reserved") >= 2048)) || fail "nothing was allocated"
    for operation in SEEK COPY ALLOCATE DEALLOCATE; do
      (($(calls_of "$1" $operation) > 0)) || fail "the client never sent $operation"
    done
    rm "$1"/{offloaded,reserved}
  fi
  rm "$1"/{sparse,copy}
}

# xattrs_work MOUNT_POINT FOLDER VERSION
xattrs_work() {
  local long
  : > "$1/file"
  if [[ $3 == 4.2 ]]; then
    long=$(printf 'v%.0s' {1..3000})
    setfattr -n user.long -v "$long" "$1/file"
    setfattr -n user.local -v here "$2/file"
    drop_caches
    assert_equal "$(getfattr --absolute-names --only-values -n user.long "$2/file")" "$long"
    assert_equal "$(getfattr --absolute-names --only-values -n user.long "$1/file")" "$long"
    setfattr -x user.long "$1/file"
    assert_equal "$(getfattr --absolute-names -d "$1/file" | grep '^user')" 'user.local="here"'
  else
    assert_refused 'not supported' setfattr -n user.name -v value "$1/file"
  fi
  rm "$1/file"
}
