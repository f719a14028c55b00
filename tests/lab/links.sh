# shellcheck shell=bash
# The guest's network. Source it inside the guest.

# add_rdma_link N IPV4/BITS IPV6/BITS: the Soft-RoCE device rxeN on a new dummy link, labN.
add_rdma_link() {
  ip link add "lab$1" mtu 9000 type dummy
  ip addr add "$2" dev "lab$1"
  ip addr add "$3" dev "lab$1" nodad
  ip link set "lab$1" up
  rdma link add "rxe$1" type rxe netdev "lab$1"
}

# add_second_device: rxe1, on a subnet of its own. Its address is in $LAB_SECOND_ADDR.
add_second_device() {
  export LAB_SECOND_ADDR=198.51.100.1
  add_rdma_link 1 "$LAB_SECOND_ADDR/24" 2001:db8:1::1/64
}
