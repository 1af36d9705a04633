<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of Kroxylicious, a Kafka proxy that `make bench` measures beside ours. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>nginx-kafka</groupId>
  <artifactId>kroxylicious-jars</artifactId>
  <version>0.12.0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>io.kroxylicious</groupId>
      <artifactId>kroxylicious-runtime</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
