# Programs choose what stands beneath: PkgConfig::rdma, or the tests' in-process fabric.
casement_library(transport casement_core)
