casement_tests(rpc process casement_rpc casement_fabric rapidcheck)
