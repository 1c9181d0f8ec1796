"""The pretraining methods: how networks, objectives and the loop are put together."""
