casement_library(client casement_rpc)
