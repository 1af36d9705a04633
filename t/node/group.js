// Writes values and reads as many in a group, with KafkaJS. t/e2e/rig/consumers.py describes the
// arguments.

const { Kafka, logLevel } = require("kafkajs");

async function main(address, topic, groupId, _protocol, ...values) {
  const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });

  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages: values.map((value) => ({ key: value, value })) });
  await producer.disconnect();

  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await new Promise((resolve, reject) => {
    let left = values.length;
    const eachMessage = async ({ message }) => {
      console.log(message.value.toString());
      if (--left === 0) resolve();
    };
    consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

main(...process.argv.slice(2));
