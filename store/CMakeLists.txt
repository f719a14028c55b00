casement_library(store casement_core PkgConfig::sodium SQLite::SQLite3)
