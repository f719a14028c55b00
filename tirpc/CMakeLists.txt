casement_library(tirpc casement_rpc)
target_include_directories(casement_tirpc PUBLIC ${PROJECT_SOURCE_DIR}/include)
