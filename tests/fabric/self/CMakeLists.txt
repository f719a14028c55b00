casement_tests(fabric process casement_fabric)
