/* A service that sorts numbers. Nothing here knows of RDMA. */

const SORT_MOST = 262144;

typedef unsigned int numbers<SORT_MOST>;

program SORT_PROGRAM {
  version SORT_VERSION {
    numbers SORT(numbers) = 1;
    void SORT_STOP(void) = 2;
  } = 1;
} = 0x2000ca5e;
