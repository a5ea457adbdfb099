"""Simulations that check the confidence intervals and the paired test."""
