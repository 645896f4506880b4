"""Runs inside a framework's environment, and imports only NumPy and that framework.

The folder is copied beside each job under the name `samestep_worker`, so its imports are relative.
"""
