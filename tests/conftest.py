import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Ranks that pose as separate nodes talk over MPI's network layer.
os.environ.update(UCX_NET_DEVICES="lo", FI_TCP_IFACE="lo")
