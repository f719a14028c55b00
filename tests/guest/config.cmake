casement_guest_test(config)
