"""The requirements and checks that all GPU vendors share, and one folder for each vendor.

Each folder offers a `Vendor`, and nothing outside it imports it.
"""
