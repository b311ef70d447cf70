# A Nomad Autoscaler policy that keeps room for more sandboxes. Put it in the autoscaler's policy
# directory, and change the pool, the bounds and the target to yours. See docs/operating/nodes.md.

scaling "yurt_nodes" {
  enabled = true
  min     = 2
  max     = 50

  policy {
    # Long enough for a new machine to boot, join and fetch the templates.
    cooldown            = "10m"
    evaluation_interval = "1m"
    on_check_error      = "fail"

    check "too_little_room" {
      group        = "headroom"
      source       = "prometheus"
      query        = "max(yurt_pool_free_sandboxes{tenant=\"default\",pool=\"yurt-base\"})"
      query_window = "2m"

      strategy "threshold" {
        upper_bound           = 50
        delta                 = 1
        within_bounds_trigger = 1
      }
    }

    # Keep the two bounds more than one node's sandboxes apart, or nodes come and go by turns.
    check "too_much_room" {
      group        = "headroom"
      source       = "prometheus"
      query        = "min_over_time(max(yurt_pool_free_sandboxes{tenant=\"default\",pool=\"yurt-base\"})[30m:1m])"
      query_window = "2m"

      strategy "threshold" {
        lower_bound           = 300
        delta                 = -1
        within_bounds_trigger = 1
      }
    }

    # The autoscaler drains a node before it removes it, which moves its sandboxes.
    target "aws-asg" {
      aws_asg_name           = "yurt-nodes"
      node_class             = "yurt"
      node_selector_strategy = "least_busy"
      node_drain_deadline    = "1h"
      node_purge             = "true"
    }
  }
}
