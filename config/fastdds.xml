<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS's own shared memory segment is smaller than one 640x480 image, so most images are lost or sent again.
  The segment is the sender's: start the camera driver with FASTRTPS_DEFAULT_PROFILES_FILE set to this file too.
  See docs/cameras.md.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <maxMessageSize>4194304</maxMessageSize>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>network</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>network</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <builtin>
        <discovery_config>
          <!--
            A new process often misses the reply to its first announcement, and must wait for this process's next one.
            If that takes over a second, Fast DDS checks the new ports, and this process may send nothing for 0.3 s.
          -->
          <leaseAnnouncement>
            <sec>0</sec>
            <nanosec>500000000</nanosec>
          </leaseAnnouncement>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
  <!-- Only a heartbeat shows that a topic's last message, such as a stop, was lost. The default period is 3 s. -->
  <data_writer profile_name="quick_repair" is_default_profile="true">
    <times>
      <heartbeatPeriod>
        <sec>0</sec>
        <nanosec>100000000</nanosec>
      </heartbeatPeriod>
    </times>
  </data_writer>
</profiles>
