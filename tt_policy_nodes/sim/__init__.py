"""The user's own robot in MuJoCo, as the mirror image of its robot file. `simulator.Simulator` is the way in."""
