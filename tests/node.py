"""`python node.py OPTIONS`: one Ray node, until it is killed. It needs no rltst."""

import json
import os
import sys
import time

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import wait_for_node
from ray._private.utils import write_ray_address

options = json.loads(sys.argv[1])
home = options.pop("home")
defaults = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**28, "resources": {"TPU": 0}}
ports = dict.fromkeys(["min_worker_port", "max_worker_port", "dashboard_agent_listen_port"], 0)
head = "gcs_address" not in options
if head:
    os.environ["HOME"] = home
node = Node(RayParams(**defaults, **ports, **options), head=head)
wait_for_node(node.gcs_address, node.plasma_store_socket_name)
if head:  # as `ray start` does; without it, a job looks for any Ray on the machine
    write_ray_address(node.gcs_address)
print(json.dumps({"gcs": node.gcs_address, "web": node.webui_url, "id": node.node_id}), flush=True)
time.sleep(3600)
