casement_tests(client process casement_client)
