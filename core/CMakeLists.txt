casement_library(core PkgConfig::uring spdlog::spdlog)
