# colcon's build, which also compiles the messages and the action. setup.py lays out the same files for pip.
cmake_minimum_required(VERSION 3.20)
project(tt_policy_nodes)

find_package(ament_cmake REQUIRED)
find_package(action_msgs REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME} msg/ActionChunk.msg msg/ActionGroup.msg action/RunTask.action
  DEPENDENCIES action_msgs builtin_interfaces std_msgs)

# The ROS wheels' Python targets list include folders that they do not ship, which CMake takes for an error.
get_directory_property(python_targets IMPORTED_TARGETS)
list(FILTER python_targets INCLUDE REGEX "__rosidl_generator_py$")
foreach(target IN LISTS python_targets)
  get_target_property(listed ${target} INTERFACE_INCLUDE_DIRECTORIES)
  set(existing "")
  foreach(folder IN LISTS listed)
    if(EXISTS "${folder}")
      list(APPEND existing "${folder}")
    endif()
  endforeach()
  set_property(TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${existing})
endforeach()

# CMake will not export a folder inside the source, which numpy's headers are if they come from the checkout's .venv.
set(bindings ${PROJECT_NAME}__rosidl_generator_py)
if(TARGET ${bindings})
  get_property(folders TARGET ${bindings} PROPERTY INTERFACE_INCLUDE_DIRECTORIES)
  list(TRANSFORM folders REPLACE "^(/.*/site-packages/.*)$" "$<BUILD_INTERFACE:\\1>")
  set_property(TARGET ${bindings} PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${folders})
endif()

# rosidl has made a Python package of this name, with an empty __init__.py like ours. Our modules join it.
set(python_package ${PYTHON_INSTALL_DIR}/${PROJECT_NAME})
install(DIRECTORY ${PROJECT_NAME}/ DESTINATION ${python_package}
  PATTERN __pycache__ EXCLUDE REGEX "/${PROJECT_NAME}/__init__\\.py$" EXCLUDE)
install(DIRECTORY msg/ DESTINATION ${python_package}/_msg)
install(DIRECTORY config/ DESTINATION ${python_package}/_config)
install(PROGRAMS scripts/both_nodes scripts/diffusion_planner_node scripts/groot_policy scripts/tt-policy
  DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
