casement_tests(core process casement_core rapidcheck)
