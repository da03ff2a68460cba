"""Devices, processes, memory, locks and deadlines."""
