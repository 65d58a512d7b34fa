"""Asks a running server for what its proof needs. Changes nothing."""
