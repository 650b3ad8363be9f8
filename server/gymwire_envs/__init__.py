"""gymwire's built-in environments. Importing this package registers them with Gymnasium and PettingZoo."""

from gymwire_envs._dynamics import Dynamics, Field, State
from gymwire_envs._registry import register_all as _register_all
from gymwire_envs.cartpole import FlickeringCartPole, MaskedCartPole
from gymwire_envs.communication import AgentLayout, Communicating, place_message, split_action
from gymwire_envs.custom import register_batched
from gymwire_envs.delivery import Delivery
from gymwire_envs.goright.envs import DoubleGoRight, GoRight
from gymwire_envs.gridmaze.cells import Cell, Jump
from gymwire_envs.gridmaze.env import GridMaze
from gymwire_envs.gridmaze.maze import Maze
from gymwire_envs.joint import JointEnv
from gymwire_envs.signaling.envs import Signaling, SignalingSolo, SignalingTurns
from gymwire_envs.tmaze import TMaze

__all__ = [
    "AgentLayout",
    "Cell",
    "Communicating",
    "Delivery",
    "DoubleGoRight",
    "Dynamics",
    "Field",
    "FlickeringCartPole",
    "GoRight",
    "GridMaze",
    "JointEnv",
    "Jump",
    "MaskedCartPole",
    "Maze",
    "Signaling",
    "SignalingSolo",
    "SignalingTurns",
    "State",
    "TMaze",
    "place_message",
    "register_batched",
    "split_action",
]

_register_all()
