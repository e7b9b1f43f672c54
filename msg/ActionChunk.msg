# What one call of the policy predicts. Row i of every group is due at header.stamp + i * step.

std_msgs/Header header                      # the stamp is row 0's time: the observation's, unless delta_indices start elsewhere
builtin_interfaces/Duration step            # from one row to the next
uint64 sequence                             # counts the node's chunks
builtin_interfaces/Duration inference_time
string instruction
ActionGroup[] groups
