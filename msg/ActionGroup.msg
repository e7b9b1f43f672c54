# One action key of the checkpoint: an arm, a hand, a base.

uint8 JOINT_POSITIONS=0
uint8 JOINT_VELOCITIES=1
uint8 POSE=2
uint8 TWIST=3
uint8 OTHER=4

string name
uint8 kind
string frame_id   # of a pose or a twist
string[] names    # one for each column
float64[] values  # row after row, in ROS units
