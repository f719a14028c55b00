# A program of its own, because the file under test changes the whole process.
casement_tests(embedded process casement_transport casement_fabric)
target_sources(embedded_tests PRIVATE ${PROJECT_SOURCE_DIR}/packaging/embedded.cc)
