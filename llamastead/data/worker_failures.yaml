# Why a server's host cannot use a worker: a pattern in what SSH or the worker said, and the fix.
# The first match wins.
- pattern: could not resolve hostname
  fix: Set "llama_worker_address" of {worker} to an address that the server's host can reach.
- pattern: host key|permission denied|lacks the build|can't open user config
  fix: Deploy {worker} and the server's host in one run.
- pattern: network namespace
  fix: >-
    A worker needs systemd's PrivateNetwork. In a container, turn on nesting. Otherwise remove any
    drop-in of llamastead-worker@.service on {worker}.
- pattern: unknown device|no devices|vulkan does not list|cuda
  fix: Check that {worker} still has its card and a working driver. "llamastead status" looks at both.
- pattern: connection refused|timed out|no route|unreachable|not responding
  fix: >-
    Check that {worker} is up, and that its firewall lets this host reach that port. A server that
    was deployed starts by itself once the worker is back.
- pattern: ""
  fix: On {worker}, "sudo journalctl -t llamastead-worker" shows its log.
