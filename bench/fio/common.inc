# The file or disk in $TARGET must exist. Jobs run one after another, for $RUNTIME each.
filename=${TARGET}
allow_file_create=0
runtime=${RUNTIME}
time_based
stonewall
thread
ioengine=libaio
direct=1
invalidate=0
norandommap
disk_util=0
# A command whose output fio keeps from before and after each job.
exec_prerun=${SNAPSHOT}
exec_postrun=${SNAPSHOT}
