"""Sends the same calls to ElasticMQ and to buslane, and compares the answers."""
