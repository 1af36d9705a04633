<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of Apache Kafka 3.9.1, the reference for the versions that Kafka 4 dropped. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>nginx-kafka</groupId>
  <artifactId>kafka-jars</artifactId>
  <version>3.9.1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
