<?xml version="1.0" encoding="UTF-8"?>
<!-- Kafka Streams 4.4.0, which only slow tests use. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>nginx-kafka</groupId>
  <artifactId>streams-jars</artifactId>
  <version>4.4.0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
