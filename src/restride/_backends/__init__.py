"""Turns moves into programs, one package a kind of device."""
